# Copy this to .github/workflows/, beside a lossbisect.toml (`lossbisect nightly init`).
name: lossbisect nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each night reads the history that the one before it wrote.
concurrency:
  group: lossbisect-nightly

env:
  # lossbisect is on no package index. Put in its repository and a commit, or a checkout's path.
  LOSSBISECT_SOURCE: git+https://example.com/OWNER/lossbisect.git@COMMIT

jobs:
  nightly:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install lossbisect
        run: python -m pip install "$LOSSBISECT_SOURCE"

      # A cache entry never changes, so each night saves its own and restores the latest.
      # The history has its own entry, so that it never depends on the large one.
      - name: Restore the history
        uses: actions/cache/restore@v5
        with:
          path: results/nightly/history*.json
          key: lossbisect-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: lossbisect-history-

      # Environments take gigabytes, and are built again when they are needed.
      - name: Restore the stored runs
        uses: actions/cache/restore@v5
        with:
          path: |
            ~/.cache/lossbisect/*
            !~/.cache/lossbisect/environments
            ~/.cache/huggingface/hub
          key: lossbisect-cache-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: lossbisect-cache-

      - name: Compare with the baselines
        # Short of the job's six hours, so that the steps below still save the finished runs.
        timeout-minutes: 330
        # Add --allow-known to fail only on the first night of a divergence.
        run: lossbisect nightly --out results/nightly

      # A divergence fails the step above, and that is the night to remember.
      - name: Save the history
        if: always()
        uses: actions/cache/save@v5
        with:
          path: results/nightly/history*.json
          key: lossbisect-history-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Drop what has been unused for a month
        if: always()
        run: lossbisect cache prune

      - name: Save the stored runs
        if: always()
        uses: actions/cache/save@v5
        with:
          path: |
            ~/.cache/lossbisect/*
            !~/.cache/lossbisect/environments
            ~/.cache/huggingface/hub
          key: lossbisect-cache-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Upload the reports
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: lossbisect-nightly
          path: results/nightly
          overwrite: true
