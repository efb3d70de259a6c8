# The navigation is that of docs/README.md: see docs/site/hooks.py.
site_name: toolrail
site_dir: build/site
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site/hooks.py]
theme: readthedocs
markdown_extensions:
  - toc: { permalink: true }
validation:
  omitted_files: warn
  anchors: warn
