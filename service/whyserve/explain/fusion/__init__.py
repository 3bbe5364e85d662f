"""Several maps of one image into one (Borisov et al. 2021), with a file for each fusion.

The gateway reads their specs. So they write `scipy.special.expit` in full, which loads that module on first use.
"""
