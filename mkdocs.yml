site_name: meanprocess
theme: readthedocs
nav:
  - index.md
  - Guides: [maps.md, bags.md, causal.md, tests.md, embeddings.md, scale.md, trust.md]
  - Look-up: [cli.md, files.md, tables.md, reference.md, limits.md, performance.md, peers.md]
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
