"""Accuracy, and the faithfulness table of Borisov et al. (Table 2), over a data set."""
