name: Book

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - name: Lint, then make test-all
        run: bash .ci/run

  # The README's plain commands. This job has never been run, so it holds nothing back.
  elsewhere:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      PYTHONUTF8: "1"
      FFN_TEACH_DEVICE: cpu # the macOS runner reports an MPS that is only virtual
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt -e .
      - run: playwright install chromium
      - run: python -c "import matplotlib.font_manager" # its first scan writes to stderr
      - run: jupyter-book build . --warningiserror --keep-going --all
      - run: pytest --nbval-lax --nbval-current-env tests book

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      contents: write # for the branch that Colab opens
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - id: pages
        uses: actions/configure-pages@v5
      - name: Note this copy's addresses
        env:
          SITE: ${{ steps.pages.outputs.base_url }}
        run: |
          echo "BOOK_REPOSITORY=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" >> "$GITHUB_ENV"
          echo "BOOK_SITE=$SITE" >> "$GITHUB_ENV"
      - run: make book # again, alone, since a page shows timings made during its build
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - id: deployment
        uses: actions/deploy-pages@v5
      - run: make colab-branch
