# Pushing the tag vX.Y.Z publishes that version to npm (secret: NPM_TOKEN) and as a GitHub release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yml

  pack:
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
      - name: The tag names the package's version
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - run: npm ci --ignore-scripts
      - run: PATH="$RUNNER_TEMP/bin:$PATH" npm pack
      - run: PATH="$RUNNER_TEMP/bin:$PATH" npm run kit
      - run: sha256sum vgpu-ctl-*.tgz vgpu-kit.tar.xz >SHA256SUMS
      - uses: actions/upload-artifact@v4
        with:
          name: package
          path: |
            vgpu-ctl-*.tgz
            vgpu-kit.tar.xz
            SHA256SUMS
          if-no-files-found: error

  # The very file that will be published, on real machines of both kinds.
  try:
    needs: pack
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        node: ["20.17", "24"]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - uses: actions/download-artifact@v4
        with:
          name: package
      - run: npm install --global --ignore-scripts ./vgpu-ctl-*.tgz
      - name: Run the main job on the simulator
        run: node "$(npm root --global)/vgpu-ctl/dist/cli/demo.js"

  publish:
    needs: [check, try]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/download-artifact@v4
        with:
          name: package
      - name: Publish to npm
        env:
          NODE_AUTH_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NODE_AUTH_TOKEN"
          npm publish --tag "${{ contains(github.ref_name, '-') && 'next' || 'latest' }}" ./vgpu-ctl-*.tgz
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes vgpu-ctl-*.tgz vgpu-kit.tar.xz SHA256SUMS
