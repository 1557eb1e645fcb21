# The first-person study with ViZDoom's stand-ins for DMLab's two levels. Its scores cannot be compared with the paper's.
atc_first_person:
  tasks: [vizdoom_my_way_home, vizdoom_defend_the_center]
  frozen_tasks: [vizdoom_my_way_home, vizdoom_defend_the_center]
