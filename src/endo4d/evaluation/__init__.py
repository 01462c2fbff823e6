"""Judge a run, or preview a source.

`scoring.py` scores a run against its footage and any ground truth, `verdict.py` says whether it can be trusted,
`bench/` computes the scoreboard's columns, and `inspection.py` describes a source before it is fitted.
"""
