def cut(
