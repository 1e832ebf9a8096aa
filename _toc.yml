format: jb-book
root: book/index
parts:
  - caption: The core
    numbered: 1
    chapters:
      - file: book/dimension-flow
      - file: book/why-ffn
      - file: book/sparsity
      - file: book/gating
      - file: book/moe-routing
      - file: book/backward
      - file: book/gradients
      - file: book/moe-training
  - caption: Real models
    numbered: 1
    chapters:
      - file: book/memory
      - file: book/features
      - file: book/todays-ffns
      - file: book/newest
      - file: book/your-model
      - file: book/surgery
  - caption: Variants on trial
    numbered: 1
    chapters:
      - file: book/fair-trial
      - file: book/fewer-parameters
      - file: book/adaptive
      - file: book/recipes
  - caption: Engineering
    numbered: 1
    chapters:
      - file: book/speed
      - file: book/beyond-one-device
      - file: book/bug-clinic
  - caption: Appendices
    chapters:
      - file: book/run
      - file: book/how-we-measure
      - file: book/workbench
      - file: book/playground
      - file: book/review
      - file: book/summary
      - file: book/glossary
      - file: book/assignment
      - file: book/teaching
      - file: book/keras
      - file: book/environment
  - caption: Reference
    chapters:
      - file: book/reference/api
      - file: book/reference/families
      - file: book/reference/recordings
      - file: book/reference/measurements
      - file: book/reference/extending
