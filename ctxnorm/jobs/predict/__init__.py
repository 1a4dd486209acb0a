"""`ctxnorm predict`: from a labelled file and a new one to classes and probabilities."""
