"""Operations that several passes share."""
