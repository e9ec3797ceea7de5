# SWE-bench Verified: 500 tasks, each with an x86-64 image of several GB.
#   tmax run suites/swe-bench-verified --set models.agent.model=NAME --set models.agent.base_url=URL
name: swe-bench-verified

models:
  agent: { provider: openai, base_url: http://localhost:8000/v1 }

stages:
  tasks: { uses: import, from: swebench-verified@1.0 }
  scores:
    uses: evaluate
    models: [agent]
    suites:
      swe-bench-verified: { tasks: tasks, attempts: 1 }
