site_name: tokenwire
site_description: The wire layer of LLM serving
# Each page is a file of its own, so the built site also opens without a server.
use_directory_urls: false
exclude_docs: |
  /site/*.py
  __pycache__/
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, examples, python]

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from a CDN. Pygments colours the code instead.
  navigation_depth: 3
extra_css: [site/style.css]

nav:
  - Overview: index.md
  - Guides:
      - Put any agent before any model: serve.md
      - Speed up a vLLM server: vllm.md
      - Read answers in a client: clients.md
      - Build a gateway: gateway.md
      - Collect rollouts: rollouts.md
      - Train on an agent's episodes: episodes.md
      - Serve an engine: serving.md
      - Turn a conversation into token ids: prompts.md
      - Write a stream from tokens: writing.md
      - Parse reasoning and calls: parsers.md
      - Work with logprobs: logprobs.md
      - Test without a model: testing.md
      - Measure a server: load.md
  - Reference:
      - Which type to use: types.md
      - Reading streams: reading.md
      - Responses in each API: apis.md
      - Requests in each API: requests.md
      - Model formats: formats.md
      - Stops, usage and decoding: generator.md
      - Engine protocol: protocol.md
      - SGLang: sglang.md
      - tokenwire serve in detail: upstreams.md
      - The vLLM plugin in detail: plugin.md
      - The app in detail: app.md
      - Chat templates in detail: templates.md
      - Episodes in detail: episode-rules.md
      - Limits, memory and threads: limits.md
      - Benchmarks: benchmarks.md
  - Python API:
      - tokenwire: reference/tokenwire.md
      - tokenwire.asgi: reference/asgi.md
      - tokenwire.loadgen: reference/loadgen.md
      - tokenwire.protocol: reference/protocol.md
      - tokenwire.sglang: reference/sglang.md
      - tokenwire.testing: reference/testing.md
  - Project:
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
      - Development: development.md
      - Changelog: CHANGELOG.md

# `make docs` builds with --strict, which turns each of these warnings into a failure.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/site/outside_pages.py]

markdown_extensions:
  - toc:
      permalink: "#"
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false # The native module is read from its stub, so no build is needed.
            extensions: [docs/site/constructors.py]
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            group_by_category: false
            heading_level: 1
            inherited_members: true
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            overloads_only: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
