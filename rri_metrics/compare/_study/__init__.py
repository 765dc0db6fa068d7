"""How a table is read, once, for every function, command and report.

`resolve` makes a `Study`: `roles` finds the columns, `series` sorts the rows, `factors` refuses
columns that would be pooled unnoticed, and `scores` knows each score's direction and bounds. From
a study, `final` takes each run's final score and `grid` its curve, both after `failures`.
`compared` then keeps what all policies share and hands it to the statistics.
"""
