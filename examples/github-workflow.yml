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

      # This fails the job if it finds something, and the steps after it still run.
      - name: Audit on a simulated GPU
        run: devtypes audit --format sarif --output devtypes.sarif --html devtypes-report

      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() }}
        with:
          sarif_file: devtypes.sarif
          category: devtypes
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: devtypes-report
          path: devtypes-report
