# Terminal-Bench 2.0: 89 tasks.
#   tmax run suites/terminal-bench --set models.agent.model=NAME --set models.agent.base_url=URL
name: terminal-bench

models:
  agent: { provider: openai, base_url: http://localhost:8000/v1 }

stages:
  tasks: { uses: import, from: terminal-bench@2.0 }
  scores:
    uses: evaluate
    models: [agent]
    suites:
      terminal-bench: { tasks: tasks, attempts: 5 }
