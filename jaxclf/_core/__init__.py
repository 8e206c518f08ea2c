"""What the public namespaces are built from. Import from a subpackage: nothing is re-exported."""
