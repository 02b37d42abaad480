"""Being here puts this folder on the import path, for `support`."""
