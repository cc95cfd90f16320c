./dev docs
