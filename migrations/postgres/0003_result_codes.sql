-- What the test's own tool called the result, such as lit's XFAIL.
ALTER TABLE attempt ADD COLUMN code TEXT;
