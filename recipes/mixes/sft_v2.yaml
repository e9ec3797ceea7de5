# TMax's mix for SFT: on each of these axes, two tasks in three get a value that `legacy` lacks.
extends: legacy
axes:
  task_complexity: { short: 1, moderate: 1, complex: 1, intricate: 6 }
  fixture_kind:
    { text_only: 3, image: 1, audio: 1, video: 1, stripped_binary: 1, vendored_package: 1, multi_service_compose: 1 }
  verifier_kind: { exact_text: 2, metric_threshold: 1, adversarial_corpus: 1, fuzz_equivalence: 1, multi_protocol: 1 }
