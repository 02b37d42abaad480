"""The plain values that the extension makes and reads. They import no other room."""
