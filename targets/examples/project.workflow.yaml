# Gates the plug-in on every push. On a pull request, it also says what the change made better or worse.
# It needs one repository variable, PLANGATE_DEB_URL: the address of plangate's Debian package.
name: gates
on: [push, pull_request]
permissions:
  contents: read

jobs:
  gates:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 30
    steps:
      - name: Install plangate
        env:
          PLANGATE_DEB_URL: ${{ vars.PLANGATE_DEB_URL }}
        run: |
          : "${PLANGATE_DEB_URL:?set this repository variable to the address of the plangate package}"
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates cmake curl gcc git libc6-dev make
          curl --fail --location --output /tmp/plangate.deb "$PLANGATE_DEB_URL"
          apt-get install -y --no-install-recommends /tmp/plangate.deb

      - uses: actions/checkout@v4

      - name: Gate the plug-in
        run: |
          cmake -S . -B build
          cmake --build build
          ctest --test-dir build --no-tests=error --output-on-failure

      - name: Show the report
        if: ${{ !cancelled() && hashFiles('build/report/summary.md') != '' }}
        run: |
          cat build/report/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the report, and any failing cases
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: gate-report
          path: build/report

      - name: Check out the base of the pull request
        if: ${{ github.event_name == 'pull_request' }}
        uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: .base

      # The base may fail its gates, or have none yet. With no report of it, there is nothing to compare.
      - name: Compare with the base
        if: ${{ github.event_name == 'pull_request' }}
        run: |
          { cmake -S .base -B .base/build && cmake --build .base/build && ctest --test-dir .base/build; } || true
          printf '\n## What this pull request changes\n\n' >> "$GITHUB_STEP_SUMMARY"
          if [ -f .base/build/report/report.json ]; then
            plangate diff .base/build/report build/report -o md >> "$GITHUB_STEP_SUMMARY"
          else
            echo "The base gave no report, so nothing was compared." >> "$GITHUB_STEP_SUMMARY"
          fi
