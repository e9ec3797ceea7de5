# TMax's mix for RL: what `legacy` lacks. One task of this to two of that makes the four complexities equally common.
extends: legacy
axes:
  task_complexity: { short: 1, moderate: 1, complex: 1, intricate: 9 }
  fixture_kind: [image, audio, video, stripped_binary, vendored_package, multi_service_compose]
  verifier_kind: [metric_threshold, adversarial_corpus, fuzz_equivalence, multi_protocol]
