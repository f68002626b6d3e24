site_name: meanprocess
theme: readthedocs
nav:
  - index.md
  - Gallery:
      - gallery/terrain.md
      - gallery/mountains.md
      - gallery/gauges.md
      - gallery/soil.md
      - gallery/history.md
      - gallery/disease.md
      - gallery/clouds.md
      - gallery/two-studies.md
      - gallery/treated.md
      - gallery/drift.md
  - Guides: [maps.md, sources.md, samples.md, time.md, model.md, bags.md, causal.md, tests.md, embeddings.md, scale.md, trust.md]
  - Look-up: [cli.md, files.md, tables.md, reference.md, limits.md, peers.md]
  - Figures: [performance.md, causal-performance.md, tests-performance.md]
  - Inside: [methods.md, causal-methods.md, code.md]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            show_root_heading: true
            show_source: false
            heading_level: 3
