# TMax's own training tasks, about 15,000. Set stages.tasks.limit for a sample.
#   tmax run suites/tmax-15k --set models.agent.model=NAME --set models.agent.base_url=URL
name: tmax-15k

models:
  agent: { provider: openai, base_url: http://localhost:8000/v1 }

stages:
  tasks: { uses: import, from: tmax/TMax-15K-Harbor@latest }
  scores:
    uses: evaluate
    models: [agent]
    suites:
      tmax-15k: { tasks: tasks, attempts: 1 }
