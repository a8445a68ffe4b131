"""The page that `symgrad view` writes."""
