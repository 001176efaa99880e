# Pushing the tag vX.Y.Z makes that version's GitHub release, and then publishes it to npm (docs/releasing.md).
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
      - run: PATH="$RUNNER_TEMP/bin:$PATH" npm run kit
      # After the kit, which records whether the checkout was changed.
      - name: Name the repository, which npm checks against the publisher
        run: npm pkg set repository.type=git "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
      - run: PATH="$RUNNER_TEMP/bin:$PATH" npm pack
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

  # First, since a release can be deleted and made again, and a version on npm cannot.
  release:
    needs: [check, try]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: package
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          case $GITHUB_REF_NAME in *-*) prerelease=true ;; *) prerelease=false ;; esac
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$prerelease" \
            vgpu-ctl-*.tgz vgpu-kit.tar.xz SHA256SUMS

  # Trusted publishing: npm trades this job's identity for a token. That needs npm 11.5.1, which Node 24 brings.
  publish:
    needs: release
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
    steps:
      - uses: actions/setup-node@v4
        with:
          node-version: 24
          check-latest: true
      - uses: actions/download-artifact@v4
        with:
          name: package
      - name: Publish to npm
        run: |
          case $GITHUB_REF_NAME in *-*) tag=next ;; *) tag=latest ;; esac
          npm publish --tag "$tag" ./vgpu-ctl-*.tgz
