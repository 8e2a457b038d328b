# Copy to .github/workflows/specrun.yml. It runs ./specs in four shards and merges them. A pull request is held
# against the last green run on main, and fails only if a failure is new or a case has vanished.
name: specrun

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # A git URL, or the path of a copy of specrun in your repository, such as ./vendor/specrun.
  SPECRUN: git+https://github.com/YOUR-ORG/specrun

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install "$SPECRUN" torch
      # Status 1 (a failure) and 5 (nothing ran in this shard) are left for the report job to judge.
      - run: >
          specrun --backend torch --shard ${{ matrix.shard }}/4 --results results/${{ matrix.shard }}.jsonl
          --shrink shrunk/${{ matrix.shard }} || test $? = 1 -o $? = 5
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: |
            results
            shrunk

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install "$SPECRUN"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
      - if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v6
        with:
          path: baseline
          key: specrun-${{ github.event.pull_request.base.sha }}
          restore-keys: specrun-
      - name: Merge and compare
        shell: bash
        run: |
          shopt -s nullglob
          against=()
          for file in baseline/*.jsonl; do against+=(--against "$file"); done
          specrun report results/*.jsonl "${against[@]}" --html report.html --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: report.html
      - if: github.event_name == 'push'
        run: mv results baseline
      - if: github.event_name == 'push'
        uses: actions/cache/save@v6
        with:
          path: baseline
          key: specrun-${{ github.sha }}
