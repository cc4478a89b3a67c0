"""Tables: from a file to cells, from cells to typed columns, and from those to examples."""
