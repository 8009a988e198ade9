"""What a cell and a column mean, for every source alike. Nothing here needs a compiler or a table library.

`numerals`, `quantities`, `lists`, `dates`, `times`, `notations`, `markers` and `categories` are the
grammar of one cell. `inference` gives the verdict on a whole `text_column`, by its `readers` and `refusals`.
"""
