# The kit on a real card. docs/releasing.md says how to set up the runner.
# Pull requests don't start it: on a self-hosted runner they would run a stranger's code.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      wide:
        description: Add every other hook, and the extreme sizes
        type: boolean
        default: false
      accept:
        description: Make this run the baseline, whatever the old one says
        type: boolean
        default: false

permissions:
  contents: read

# The kit must have the card to itself.
concurrency:
  group: gpu

jobs:
  kit:
    # Without a runner the next job would wait for a day.
    if: vars.VGPU_RUNNER != ''
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - run: PATH="$RUNNER_TEMP/bin:$PATH" npm run kit
      - uses: actions/upload-artifact@v4
        with:
          name: kit
          path: vgpu-kit.tar.xz
          if-no-files-found: error

  gpu:
    needs: kit
    runs-on: [self-hosted, linux, "${{ vars.VGPU_RUNNER }}"]
    timeout-minutes: 180
    env:
      VGPU_TEST_PYTHON: ${{ vars.VGPU_TEST_PYTHON || 'python3' }}
    steps:
      # A self-hosted runner keeps its folder from one job to the next.
      - run: rm -rf vgpu-kit results bench-baseline.json
      - uses: actions/download-artifact@v4
        with:
          name: kit
      - id: unpack
        run: tar -xf vgpu-kit.tar.xz
      - run: vgpu-kit/run probe graphics scenarios --out results --minutes 45
      - name: Frameworks
        if: ${{ !cancelled() && steps.unpack.outcome == 'success' && vars.VGPU_TEST_PYTHON != 'none' }}
        run: vgpu-kit/run frameworks --out results --minutes 40

      - name: Fetch this runner's baseline
        if: ${{ !cancelled() && !inputs.accept }}
        uses: actions/cache/restore@v4
        with:
          path: bench-baseline.json
          key: bench-${{ runner.name }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bench-${{ runner.name }}-
      - name: Benchmark
        id: bench
        if: ${{ !cancelled() && steps.unpack.outcome == 'success' }}
        shell: bash
        env:
          PEERS: ${{ vars.VGPU_PEERS }}
          WIDE: ${{ inputs.wide }}
        run: |
          options=(--out results --minutes 200 --rounds 9 --rows 'calls,process,commands,holding,compute,pytorch')
          for peer in $PEERS; do options+=(--peer "$peer"); done
          if [ "$WIDE" = true ]; then options+=(--wide); fi
          # A baseline stays until it is replaced on purpose, so that small losses can't add up unseen.
          if [ -f bench-baseline.json ]; then options+=(--baseline bench-baseline.json); else echo first=true >>"$GITHUB_OUTPUT"; fi
          vgpu-kit/run bench "${options[@]}"
          cp results/bench.json bench-baseline.json
      - name: Keep a first baseline
        if: ${{ !cancelled() && steps.bench.outcome == 'success' && steps.bench.outputs.first }}
        uses: actions/cache/save@v4
        with:
          path: bench-baseline.json
          key: bench-${{ runner.name }}-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Summary
        if: ${{ !cancelled() && hashFiles('results/summary.md') }}
        run: cat results/*.md >>"$GITHUB_STEP_SUMMARY"
      - if: ${{ always() && hashFiles('results/summary.md') }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: results
