"""All that knows the pickles, model files and folders of earlier releases."""
