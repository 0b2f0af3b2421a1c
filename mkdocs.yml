site_name: cvx_robust
site_description: Fast regression with outliers that proves its answers
use_directory_urls: false  # the built pages also open from disk

theme:
  name: material
  font: false  # no web fonts: the manual loads nothing from the network
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Getting started:
      - Overview: index.md
      - Choosing a method: choosing.md
      - Coming from other tools: coming-from.md
  - How-to:
      - Frames and files: data.md
      - Inference: inference.md
      - Plots: plots.md
      - Model selection: selection.md
      - Wide lassos: lasso.md
      - Many quantiles: quantiles.md
      - Panels: panels.md
      - Nonlinear models: nonlinear.md
      - Trends and baselines: trends.md
      - Certificates and verdicts: certificates.md
      - Constraints and paths: modelling.md
      - Your own CVXPY models: models.md
      - scikit-learn: scikit-learn.md
      - Dask: dask.md
      - Monte Carlo and bounds: monte-carlo.md
  - Background:
      - Robust regression: concepts.md
      - How the fast side works: fast-side.md
      - How the exact side works: exact-side.md
      - How the certificate works: duality.md
      - Schuster's paper: schuster.md
      - Genov and Atanasov's paper: genov-atanasov.md
  - Reference:
      - Formulations: formulations.md
      - M, GM, S and MM: estimators.md
      - Command line: command-line.md
      - API: api.md
      - Limits: limits.md
      - Speed: speed.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
