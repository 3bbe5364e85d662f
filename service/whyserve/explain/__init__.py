"""Attribution along the three paths of Klein et al. 2022."""
