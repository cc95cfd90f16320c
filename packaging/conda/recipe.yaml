# rattler-build build -r packaging/conda -c conda-forge --experimental
context:
  version: ${{ load_from_file("../../CMakeLists.txt") | split("  VERSION ") | last | split("\n") | first }}

recipe:
  name: statedict
  version: ${{ version }}

source:
  - path: ../..
  # Not every mirror of conda-forge has these headers. `./dev dist` fetches them.
  - path: ../../.deps/sources/protozero
    target_directory: protozero
    use_gitignore: false

outputs:
  # One build serves the three packages.
  - staging:
      name: everything
    requirements:
      build:
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - cmake
        - ninja
        - pkg-config
      host:
        - cli11
        - fmt
        - libcurl
        - libdeflate
        - libhwy
        - nanobind >=2.12,<4
        - pip
        - python 3.12.*
        - rapidjson
        - re2
        - scikit-build-core
        - simdjson
        - xxhash
        - zlib
        - zstd
    build:
      script: build.sh

  - package:
      name: libstatedict
    inherit: everything
    requirements:
      ignore_run_exports:
        from_package: [python]
      run_exports:
        - ${{ pin_subpackage("libstatedict", upper_bound="x.x") }}
    build:
      files: [include/statedict/**, lib/libstatedict*, lib/cmake/statedict/**, lib/pkgconfig/statedict.pc]

  - package:
      name: statedict-cli
    inherit: everything
    requirements:
      ignore_run_exports:
        from_package: [python]
    build:
      files: [bin/statedict, share/man/man1/statedict.1, share/**/*statedict*]

  - package:
      name: statedict
    inherit: everything
    requirements:
      run:
        - python 3.12.*
        - ${{ pin_subpackage("statedict-cli", exact=true) }}
    build:
      files: [lib/python*/site-packages/statedict*/**]

about:
  summary: Moves models and training state, and proves that they arrived right
  license: MIT AND BSD-2-Clause
  license_file: [LICENSE, protozero.txt]
