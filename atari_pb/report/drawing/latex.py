"""Escaping arbitrary text so that pdflatex compiles it without extra packages."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby

from pylatexenc.latexencode import get_builtin_uni2latex_dict

_SPECIAL = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
}  # fmt: skip
# Half of pylatexenc's commands need a LaTeX package, so use it only for these characters, which need none.
_PLAIN = re.compile("[¡-ňŊ-žΑ-ώ–—‘’“”†‡•…‰′⁰-ₜ€™←-↕⇒⇔∂∆∇∈∑−∗√∞∩∪∼≃≈≠≡≤≥≪≫⊕⊗⋅]")  # noqa: RUF001
_IN_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų"
SPELLINGS = (
    {chr(code): chr(code) for code in range(32, 127)}
    | _SPECIAL
    | {
        chr(code): "{" + (r"\fontencoding{T1}\selectfont" if chr(code) in _IN_T1 else "") + spelling + "}"
        for code, spelling in get_builtin_uni2latex_dict().items()
        if _PLAIN.match(chr(code))
    }
)
_OTHER = r"\unicodetext"


class Typeset(str):
    """A string with its own LaTeX form."""

    latex: str

    def __new__(cls, text: str, latex: str = "") -> "Typeset":
        self = super().__new__(cls, text)
        self.latex = latex
        return self


def label_key(kind: str, name: str) -> str:
    return rf"\label{{{kind}:{name}}}"


def latex_escape(text: str) -> str:
    if isinstance(text, Typeset):
        return text.latex
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    parts = []
    for known, group in groupby(text, SPELLINGS.__contains__):
        letters = list(group)
        if known:
            parts += [SPELLINGS[letter] for letter in letters]
        else:
            codes = " ".join(f"U+{ord(letter):04X}" for letter in letters)
            parts.append(f"{_OTHER}{{{''.join(filter(str.isprintable, letters))}}}{{[{codes}]}}")
    return "".join(parts)


def definitions(lines: Iterable[str]) -> list[str]:
    """Define the macro for non-Latin text, if used. pdflatex prints code points; XeLaTeX and LuaLaTeX print text."""
    used = any(f"{_OTHER}{{" in line for line in lines)
    return [rf"\providecommand{{{_OTHER}}}[2]{{\ifdefined\Umathchar #1\else #2\fi}}"] if used else []
