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
  - Start:
      - Overview: index.md
      - Choosing a method: choosing.md
      - Coming from other tools: coming-from.md
      - Command line: command-line.md
  - Fitting:
      - Frames and files: data.md
      - M, GM, S and MM: estimators.md
      - Inference: inference.md
      - Plots: plots.md
      - Wide lassos: lasso.md
      - Many quantiles: quantiles.md
      - Panels: panels.md
      - Model selection: selection.md
      - Nonlinear models: nonlinear.md
      - Trends and baselines: trends.md
      - scikit-learn: scikit-learn.md
      - Dask: dask.md
  - Optimisation:
      - Formulations: formulations.md
      - Certificates and verdicts: certificates.md
      - Constraints and paths: modelling.md
      - Your own CVXPY models: models.md
  - Studies:
      - Monte Carlo and bounds: monte-carlo.md
      - Schuster: schuster.md
      - Genov and Atanasov: genov-atanasov.md
  - Reference:
      - API: api.md
      - Speed: speed.md
      - Limits: limits.md
      - Architecture: architecture.md
