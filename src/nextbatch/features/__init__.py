"""From the columns of a source to x and y: the recipe, how it is learnt, and how it is applied."""
