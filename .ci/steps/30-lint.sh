./dev lint
