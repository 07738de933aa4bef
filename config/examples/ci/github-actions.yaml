# A workflow for a repository with policies/ and manifests/. Copy it to .github/workflows/policies.yaml, and set the
# repository variable ADMISSION_PROXY_URL to the Git URL that you get admission-proxy from.
name: policies
on: pull_request
permissions:
  actions: read
  contents: read
  security-events: write
jobs:
  policies:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Install
        env:
          SOURCE: ${{ vars.ADMISSION_PROXY_URL }}
        run: pipx install "git+$SOURCE"
      - name: Check the policies
        run: admission-proxy check --strict policies
      - name: Test the policies
        run: admission-proxy test --fail-only policies
      - name: Judge the manifests
        run: admission-proxy apply policies -r manifests --output-format sarif > results.sarif
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: admission-proxy apply policies -r manifests --output-format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Annotate the pull request
        if: ${{ !cancelled() && hashFiles('results.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: results.sarif
