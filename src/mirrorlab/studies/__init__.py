"""One file a study: settings in, plain results out."""
