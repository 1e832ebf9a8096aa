title: The Feed-Forward Network
author: the ffn_teach authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", "_build", "assignment", "dist", "ffn_teach", "tests", "benchmarks", "submissions", "work", "README.md"]

# The workflow finds both addresses by itself. Set one only to override it.
repository:
  url: ""
html:
  baseurl: ""

execute:
  execute_notebooks: force
  timeout: 300

sphinx:
  recursive_update: true
  local_extensions:
    ffn_book: book/_ext
    ffn_playground: book/_ext
    assignment_download: book/_ext
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinxext.opengraph
  config:
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    nb_execution_in_temp: true  # a notebook may read no file beside it
    nb_ipywidgets_js: {}
    nb_merge_streams: true
    # Where a block has prompts, the copy button takes only those lines, without them.
    copybutton_prompt_text: '>>> |\.\.\.(?: |$)'
    copybutton_prompt_is_regexp: true
    ogp_social_cards: {enable: false}
    myst_heading_anchors: 3
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_preserve_defaults: true
    autodoc_inherit_docstrings: false
    napoleon_use_ivar: true
    add_module_names: true
    html_context:
      default_mode: auto  # unset, the theme logs an error on every page
    html_theme_options:
      navbar_persistent: []
      use_fullscreen_button: false
