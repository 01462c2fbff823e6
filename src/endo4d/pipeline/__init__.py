"""Running a whole fit: planning its windows, fitting each as a job, and closing loops.

`planning.py` surveys the recording and splits it into jobs. `running.py` hands them to this process or to Ray, and
`fitting.py` does one. Jobs know nothing of each other, and a run joins them when it is opened, so an unfinished run
opens like any other. Only the focal length and the corrections that close loops span jobs, and the plan keeps both.

`preparing.py` estimates a long source in the same windows, and `joining.py` joins their files without closing loops.
"""
