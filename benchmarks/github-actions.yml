# Copy to .github/workflows/gate.yml in the repository that holds your bundle and its baseline.
# It expects this project in dmcep/, for instance as a submodule.
name: gate
on: [pull_request]
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {lfs: true, submodules: true}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "./dmcep[openvino]"
      # Hosted runners come with several processors, and each needs its own record in the baseline.
      # To judge only accuracy and counted cost, on any of them, record and gate with --no-speed.
      - run: >
          dmcep gate model/bundle --data data --baseline model/baseline.json
          --junit gate.xml --summary gate.md
      - if: always() && hashFiles('gate.md') != ''
        run: cat gate.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: gate, path: gate.xml}
