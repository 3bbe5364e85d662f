"""The jobs that build or judge a bundle: training, importing, evaluation and the audit."""
