# OpenThoughts-TBLite: 100 tasks.
#   tmax run suites/tb-lite --set models.agent.model=NAME --set models.agent.base_url=URL
name: tb-lite

models:
  agent: { provider: openai, base_url: http://localhost:8000/v1 }

stages:
  tasks: { uses: import, from: openthoughts-tblite@2.0 }
  scores:
    uses: evaluate
    models: [agent]
    suites:
      tb-lite: { tasks: tasks, attempts: 5 }
