"""Reading anyone's file of scores: its bytes as a sheet, the sheet's columns as entries, and those as runs."""
