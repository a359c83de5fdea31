"""The page, the parts that its sections are made of, and their exports. It knows no study by name.

To write a section:  `parts` (Section, Plate, Table), `cells` (Number, Mean), `drawing` (figures), `spread` (means).
To write it out:     `page` (HTML), which calls `export` (PNG, PDF, SVG), `spreadsheet` (CSV) and `latex`.
`claims` counts and tabulates the claims that the studies checked.
"""
