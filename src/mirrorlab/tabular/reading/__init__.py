"""From a file to a Table: `text` and `workbooks` give sheets, `header` finds the names, `numerals` the numbers."""
