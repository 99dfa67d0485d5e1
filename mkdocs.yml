site_name: jaxops
theme: readthedocs
validation: {anchors: warn, omitted_files: warn}
nav:
  - index.md
  - from-paddle.md
  - using-ops.md
  - checking-gradients.md
  - training.md
  - static.md
  - saving.md
  - paddle-models.md
  - paddle-differences.md
  - performance.md
  - architecture.md
  - Op reference:
      - reference/jaxops.md
      - reference/nn.functional.md
      - reference/linalg.md
      - reference/fft.md
      - reference/signal.md
      - reference/vision.ops.md
      - reference/geometric.md
      - reference/amp.md
      - reference/optimizer.md
      - reference/ops.md
