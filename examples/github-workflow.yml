# Copy this to .github/workflows/devtypes.yml. It needs no GPU.
name: devtypes

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  security-events: write

jobs:
  devices:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Install your project as its tests need it.
      - run: pip install --editable . pytest git+URL_OF_THE_DEVTYPES_REPOSITORY

      # Each check fails the job if it finds something, and the steps after it still run.
      - name: Check the code
        run: devtypes check --format sarif > static.sarif
      - name: Run the tests on a simulated GPU
        if: ${{ !cancelled() }}
        run: pytest --devtypes-on cuda --devtypes-format sarif --devtypes-output tests.sarif

      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() }}
        with:
          sarif_file: static.sarif
          category: devtypes-static
      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() }}
        with:
          sarif_file: tests.sarif
          category: devtypes-tests
