"""Code that runs inside the project's own test runners, from a copy of this folder named `_acp_sidecar`.

It uses nothing of the sidecar's, works from Python 3.7 and Node 18 on, and must never change what a runner decides.
"""
