"""From features to a calibrated score, and from labels to a better one."""
