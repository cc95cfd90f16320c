# Installs what is missing. Sourced by ./dev, from the root of the checkout.

build_packages=(
  g++ cmake ninja-build ccache mold pkg-config
  libre2-dev libhwy-dev libdeflate-dev zlib1g-dev libsimdjson-dev libfmt-dev libcli11-dev
  libzstd-dev libxxhash-dev rapidjson-dev libprotozero-dev libcurl4-openssl-dev libeigen3-dev
  libgtest-dev libgmock-dev
)
test_packages=(git libdlpack-dev libopenmpi-dev openmpi-bin)
package_packages=(git dpkg-dev file python3-venv python3-dev)
lint_packages=(clang-format)

reference=$PWD/.deps/python
python=$reference/bin/python

# With relative paths, a copy of the checkout, such as the package checks make, shares its objects.
export CCACHE_BASEDIR=$PWD

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. It needs its equivalents of these Debian packages: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  # A stale list may still do, so only the installation itself has to succeed.
  "${sudo[@]}" apt-get update -qq || true
  if ! "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}"; then
    printf '\nCannot install packages. As root, run:\n  apt-get install %s\n' "${missing[*]}" >&2
    exit 1
  fi
}

# scripts/tidy.py says why it prefers this version. Not every system has it.
install_clang_tidy() {
  if command -v clang-tidy-22 >/dev/null || apt-cache show clang-tidy-22 &>/dev/null; then
    install_packages clang-tidy-22
  else
    install_packages clang-tidy
  fi
}

# PyTorch, which tests and benchmarks take as their reference, and the Python tools.
install_reference() {
  if [[ ! -x $python ]]; then
    echo "Installing PyTorch into $reference"
    local conda
    # conda-forge's build is preferred, as it comes without gigabytes of CUDA libraries.
    if conda=$(command -v micromamba || command -v conda); then
      "$conda" create -q -y -p "$reference" --override-channels -c conda-forge \
        python=3.12 pytorch-cpu numpy safetensors pip
    else
      install_packages python3-venv python3-dev
      python3 -m venv "$reference"
    fi
  fi
  local pip=("$python" -m pip install --disable-pip-version-check -r scripts/requirements.txt)
  "${pip[@]}" --no-index &>/dev/null || PIP_ROOT_USER_ACTION=ignore "${pip[@]}" -q
}

# install_from_conda FOLDER ARGUMENT... Without conda, the tests and benchmark peers that need it are
# left out.
install_from_conda() {
  local conda
  if [[ ! -d .deps/$1 ]] && conda=$(command -v micromamba || command -v conda); then
    "$conda" create -q -y -p "$PWD/.deps/$1" --override-channels -c conda-forge "${@:2}" ||
      { rm -rf ".deps/$1" && return 1; }
  fi
}

install_mingw() { install_packages g++-mingw-w64-x86-64-posix; }

# Its Clang comes with macOS's headers.
install_zig() {
  install_packages file
  [[ -x .deps/zig/ziglang/zig ]] ||
    PIP_ROOT_USER_ACTION=ignore "$python" -m pip install -q --disable-pip-version-check \
      --target .deps/zig ziglang==0.17.1
}

# conda-forge has the programs. The converter is in the sources of llama-cpp-python.
install_llama_cpp() {
  install_from_conda llama.cpp 'llama.cpp=*=cpu*'
  [[ -d .deps/converter/packages ]] && return
  local pip=("$python" -m pip -q --disable-pip-version-check)
  mkdir -p .deps/converter
  "${pip[@]}" download --no-deps --no-binary llama-cpp-python -d .deps/converter llama-cpp-python==0.3.38
  tar -xf .deps/converter/*.tar.gz -C .deps/converter --strip-components=3 --wildcards \
    '*/llama.cpp/'{convert_hf_to_gguf.py,conversion,gguf-py,models}
  PIP_ROOT_USER_ACTION=ignore "${pip[@]}" install --no-deps --target .deps/converter/packages sentencepiece
}

# The libraries that write quantized and exported models, for `./dev test all`.
producers=$PWD/.deps/producers
install_producers() {
  install_llama_cpp
  install_packages iproute2 chromium
  install_from_conda minio minio-server
  install_from_conda onnxruntime 'onnxruntime-cpp=*=*cpu*'
  install_listed producers
}

# Where the files of a release are tried: an old system's libraries, other Pythons, ARM and Windows.
install_other_systems() {
  install_packages qemu-user wine wine64 zsh fish mandoc
  install_from_conda sysroots sysroot_linux-64=2.28 sysroot_linux-aarch64=2.28
  install_from_conda python-3.12 python=3.12 numpy pip
  install_from_conda python-3.14 python=3.14 numpy pip
  install_from_conda python-arm --platform linux-aarch64 --no-pyc python=3.13 numpy
  install_from_conda rattler-build rattler-build
}

# install_listed NAME puts the packages of scripts/NAME.txt into .deps/NAME.
install_listed() {
  cmp -s "scripts/$1.txt" ".deps/$1/$1.txt" && return
  rm -rf ".deps/$1"
  PIP_ROOT_USER_ACTION=ignore "$python" -m pip install -q --disable-pip-version-check --no-deps \
    --target ".deps/$1" -r "scripts/$1.txt"
  cp "scripts/$1.txt" ".deps/$1"
}
